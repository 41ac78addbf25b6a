"""The wire contract, as protoc generates it."""
