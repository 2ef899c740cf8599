"""One client's request, from its routers to its reply."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tuppence.agents.forwarded import output_of, tool_calls_of
from tuppence.agents.forwarded_question import question_of
from tuppence.events import Routed
from tuppence.gate.call import Answer, Call, ReuseHint
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.gate.gate import Gate
from tuppence.gate.routing import AskTeacher, Candidate, Routing, Unusable
from tuppence.gate.student.students import Students
from tuppence.json_types import Json
from tuppence.providers.forwarding.request import Forwarded
from tuppence.server.gateway.cache_control import CacheTerms
from tuppence.server.gateway.caller import GatewayCaller
from tuppence.server.gateway.outlet import ClientOutlet
from tuppence.server.gateway.recording import RequestOrigin, SpanRecorder
from tuppence.server.gateway.student import RequestQuestioner
from tuppence.store.notifications import recipients
from tuppence.store.spending import ledger
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.workflow.definition import Definition, ModelRef, ModelSpec, StudentRouter


@dataclass
class Answering:
    """It is also what a router sees of the request, in place of a step."""

    store: Store
    gate: Gate
    students: Students
    recorder: SpanRecorder
    definition: Definition
    capture: bool
    origin: RequestOrigin
    accounts: Sequence[Account]
    request: Forwarded
    outlet: ClientOutlet
    reuse_hint: ReuseHint
    terms: CacheTerms
    asked: dict[str, int] = field(default_factory=dict)

    async def reply_from(self, ref: ModelRef) -> None:
        if isinstance(ref, ModelSpec):
            caller, _ = await self._ask(ref, last=True, keeps_answer=self.capture)
        else:
            routing = Routing(self, self.request.prompt, self._candidate, self._routed, self._student)
            kept = await routing.route(ref)
            assert isinstance(kept.instance, GatewayCaller)
            caller = kept.instance
        assert caller.reply
        self.outlet.notes = caller.notes
        await self.outlet.finish(200, *caller.reply)

    @property
    def path(self) -> str:
        return self.origin.step

    def __getitem__(self, name: str) -> Json:
        if name == "input":
            return self.request.prompt
        # A call that lacks an attribute goes to the router's default.
        return {"attributes": defaultdict(type(None), self.origin.attributes)}[name]

    def calls_of(self, name: str) -> list[str]:
        return []

    async def _ask(self, spec: ModelSpec, last: bool, keeps_answer: bool) -> tuple[GatewayCaller, Answer]:
        outlet, request = self.outlet if last else None, self.request
        if keeps_answer or not last:
            request = replace(request, outlet=outlet, keeps_answer=keeps_answer)
        caller = self._caller(request, outlet)
        caller.asked, caller.reuse_hint = self.asked, self.reuse_hint
        if self.definition.notify:
            caller.notify = recipients(self.definition.notify)
        fallbacks = with_fallbacks(self.definition, spec)[1:] if spec.fallbacks else ()
        call = Call(request, spec, self.accounts, self.origin.attributes, fallbacks)
        return caller, await self.gate.call(call, caller)

    def _caller(self, request: Forwarded, outlet: ClientOutlet | None = None) -> GatewayCaller:
        return GatewayCaller(
            self.store, self.recorder, self.origin, request, outlet, self.capture, self.terms
        )

    async def _student(self, router: StudentRouter, ask_teacher: AskTeacher) -> Candidate:
        if not (question := question_of(request := self.request, self.origin.app, self.origin.step)):
            return await ask_teacher("a student cannot take this request")
        new_caller = partial(self._caller, request)
        asker = RequestQuestioner(self.store, self.definition, self.origin, request, question, new_caller)
        return await self.students.of(asker, router).ask(asker, router, ask_teacher)

    async def _candidate(self, spec: ModelSpec, last: bool) -> Candidate:
        """The last model's answer goes to the client whatever it is, as it would without a router."""
        caller, answer = await self._ask(spec, last, keeps_answer=True)
        reply = answer.reply
        output: Json = reply.text
        try:
            output = output_of(self.request, reply)
        except ValueError as fault:
            if not last:
                raise Unusable(f"{answer.model}: {fault}", [answer.call]) from None
            return Candidate(output, answer.model, [answer.call], str(fault), caller)
        if reply.tool_calls:
            return Candidate(tool_calls_of(reply), answer.model, [answer.call], instance=caller)
        return Candidate(output, answer.model, [answer.call], instance=caller)

    async def _routed(self, decision: Routed, overhead: list[str], kind: int) -> None:
        if overhead:
            await self.store.write(lambda db: ledger.mark_overhead(db, overhead, kind), locks=())
