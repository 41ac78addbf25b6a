"""HandlerService. One event loop does all the gRPC, so a request occupies a thread only while its function runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from ._handler import CANCELLED, Answer, Handler, failure
from .v1 import handler_pb2 as pb

SERVICE_NAME = "outrigger.v1.HandlerService"

# Several times the shim's default number of workers. Threads start on demand.
THREADS_PER_PHASE = 64

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Service:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._draining: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Each phase has its own threads, so no number of slow SYNCs keeps a PRUNE waiting.
        self._pools = {
            (c.name, phase): ThreadPoolExecutor(THREADS_PER_PHASE, thread_name_prefix=c.name)
            for c in handler.description.controllers
            for phase in c.phases
        }
        self._running: set[asyncio.Future[Answer]] = set()

    def rpc_handler(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods = {
            "Describe": unary(self._describe, pb.DescribeRequest.FromString, _serialize),
            "Reconcile": unary(self._reconcile, pb.ReconcileRequest.FromString, _serialize),
            "ReconcileStream": stream(self._reconcile_stream, pb.ReconcileStreamRequest.FromString, _serialize),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def drain(self) -> None:
        """Ends each stream once its running requests are answered."""
        self._draining.set_result(None)

    async def await_idle(self, seconds: float) -> bool:
        """Reports whether all functions have returned, those whose caller has gone included."""
        if self._running:
            await asyncio.wait(self._running, timeout=max(seconds, 0))
        return not self._running

    async def _describe(self, _request: pb.DescribeRequest, _context: Any) -> pb.DescribeResponse:
        return self._handler.description

    async def _reconcile(self, request: pb.ReconcileRequest, context: Any) -> Answer:
        # gRPC cancels this task when the caller goes or the deadline passes.
        answer = await self._answer(request, asyncio.get_running_loop().create_future(), None)
        if isinstance(answer, pb.Failure):
            await context.abort(_STATUS_CODES[answer.code], answer.message)
        return answer

    async def _reconcile_stream(self, _requests: Any, context: Any) -> None:
        cancels: dict[int, asyncio.Future[None]] = {}
        serving: set[asyncio.Task[None]] = set()
        writing = asyncio.Lock()

        async def serve(message: pb.ReconcileStreamRequest, cancel: asyncio.Future[None]) -> None:
            answer = await self._answer(message.request, cancel, message.timeout.ToNanoseconds() / 1e9 or None)
            cancels.pop(message.id, None)
            if isinstance(answer, pb.Failure):
                out = pb.ReconcileStreamResponse(id=message.id, failure=answer)
            else:
                out = pb.ReconcileStreamResponse(id=message.id, response=answer)
            async with writing:
                await context.write(out)

        async def receive() -> None:
            while (message := await context.read()) is not grpc.aio.EOF:
                if message.HasField("cancel") and (cancel := cancels.pop(message.id, None)):
                    cancel.set_result(None)
                elif message.HasField("request") and not self._draining.done():
                    cancels[message.id] = asyncio.get_running_loop().create_future()
                    task = asyncio.create_task(serve(message, cancels[message.id]))
                    serving.add(task)
                    task.add_done_callback(serving.discard)

        receiving = asyncio.create_task(receive())
        try:
            await asyncio.wait([receiving, self._draining], return_when=asyncio.FIRST_COMPLETED)
            if receiving.done():
                receiving.result()
            # A write fails only when the stream is over, and then nobody is left to tell.
            await asyncio.gather(*serving, return_exceptions=True)
            if not receiving.done():
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the handler is stopping")
        finally:
            for task in (receiving, *serving):
                task.cancel()

    async def _answer(
        self, request: pb.ReconcileRequest, cancel: asyncio.Future[None], seconds: float | None
    ) -> Answer:
        if (refusal := self._handler.refusal(request)) is not None:
            return refusal
        cancelled = threading.Event()
        call = self._pools[request.controller, request.phase].submit(self._handler.answer, request, cancelled)
        answered = asyncio.wrap_future(call)
        self._running.add(answered)
        answered.add_done_callback(self._running.discard)
        ends: list[asyncio.Future[Any]] = [answered, cancel]
        try:
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            cancelled.set()
            never_started = call.cancel()
        # The shim takes an answer to mean that the work has stopped, so a running function is awaited.
        answer = CANCELLED if never_started else await asyncio.shield(answered)
        if isinstance(answer, pb.Failure) and answer.code == CANCELLED.code and not cancel.done():
            return failure(grpc.StatusCode.DEADLINE_EXCEEDED, "the call passed its deadline")
        return answer


def _serialize(message: pb.DescribeResponse | pb.ReconcileResponse | pb.ReconcileStreamResponse) -> bytes:
    return message.SerializeToString()
