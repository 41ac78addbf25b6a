package call

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
)

// resolveInterval is as often as gRPC's DNS resolver agrees to look.
const resolveInterval = 30 * time.Second

// spreadOverReplicas sends calls to every address behind a name in turn.
func spreadOverReplicas() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`),
		grpc.WithResolvers(refreshingBuilder{resolver.Get("dns")}),
	}
}

// refreshingBuilder finds replicas that were added. By itself gRPC looks again only when a
// connection breaks.
type refreshingBuilder struct{ resolver.Builder }

func (b refreshingBuilder) Build(target resolver.Target, conn resolver.ClientConn, options resolver.BuildOptions) (resolver.Resolver, error) {
	inner, err := b.Builder.Build(target, conn, options)
	if err != nil {
		return nil, err
	}
	r := refreshingResolver{inner, make(chan struct{})}
	go func() {
		ticker := time.NewTicker(resolveInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				inner.ResolveNow(resolver.ResolveNowOptions{})
			case <-r.closed:
				return
			}
		}
	}()
	return r, nil
}

type refreshingResolver struct {
	resolver.Resolver
	closed chan struct{}
}

func (r refreshingResolver) Close() {
	close(r.closed)
	r.Resolver.Close()
}
