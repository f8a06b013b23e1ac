"""The node's presence among its peers: its port, its member list, and what it asks of them all."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from nccl_exporter.config.schema import Peers
from nccl_exporter.config.units import Address, parse_address
from nccl_exporter.daemon.runtime import LocalRuntime
from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.fleet.job_report import JobReport, own_answer
from nccl_exporter.fleet.job_survey import JobSurvey
from nccl_exporter.fleet.last_links import LastLinks
from nccl_exporter.fleet.report import aliases
from nccl_exporter.fleet.survey import FleetSurvey
from nccl_exporter.jobs.watch import JobWatch
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.status import NodeStatus
from nccl_exporter.outputs import api
from nccl_exporter.peers.channel import ChannelError, M, Message, expect
from nccl_exporter.peers.discovery import Discovery
from nccl_exporter.peers.job_messages import RankReport, SeatLookup
from nccl_exporter.peers.messages import Offer
from nccl_exporter.peers.port import PeerPort
from nccl_exporter.peers.questions import (
    Accept,
    Accepted,
    HistoryAnswer,
    HistoryQuestion,
    JobAnswer,
    JobQuestion,
    Rows,
    Summary,
    Survey,
    WebPort,
)
from nccl_exporter.peers.roster import Members
from nccl_exporter.peers.signed_channel import SignedChannel
from nccl_exporter.peers.survey import survey
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.calls import answer
from nccl_exporter.rounds.pair_session import declined

_LOOKUP_WAIT = 5.0
_SURVEY_KEPT = 3.0
#: A report on the fleet renews a member list of this age, and waits that long for it.
_LIST_KEPT, _RENEWAL_WAIT = 30.0, 0.2

_summaries = TypeAdapter(Summary)


class Peering:
    def __init__(
        self,
        agent: Agent,
        runtime: LocalRuntime,
        status: Callable[[], NodeStatus],
        history: Callable[[], dict[str, Any]],
        after_call: Callable[[], None],
        accept: Callable[[Accept], Awaitable[str]],
        watch: JobWatch,
    ) -> None:
        self._agent, self._runtime, self._watch = agent, runtime, watch
        self._status, self._after_call, self._accept = status, after_call, accept
        self._history = history
        self.web: WebPort | None = None
        self._fleet = FleetSurvey(self._token, agent.roster)
        self._jobs = JobSurvey(self._token, self._own_part)
        self._last_links = LastLinks()
        self._looked_up = float("-inf")
        self._discovery = Discovery()
        self._port: PeerPort | None = None
        self._lookup: asyncio.Task[None] | None = None
        self._survey: asyncio.Task[dict[str, Rows | ChannelError]] | None = None

    def _token(self) -> bytes:
        return self._runtime.settings.token or b""

    def bind(self, peers: Peers) -> PeerPort | None:
        """The port for these settings, which may be the present one. Raises UserError."""
        address = parse_address(peers.listen_address)
        if not peers.enabled or (self._port and self._port.address == address):
            return self._port if peers.enabled else None
        return PeerPort(address, lambda: self._runtime.settings.tokens, self._serve, self._refused)

    async def use(self, port: PeerPort | None) -> None:
        self._looked_up = float("-inf")
        if self._lookup:
            self._lookup.cancel()
            self._lookup = None
        if port is not self._port:
            if self._port:
                await self._port.close()
            self._port = port
            if port:
                self._agent.port = port.port
                self._agent.roster.own_addresses.clear()
                await port.open()
        if not port:
            self._agent.roster.members = Members()

    async def discover(self, wait: float = _LOOKUP_WAIT) -> None:
        """A slow lookup goes on behind the round, which makes do with the last list."""
        if self._port:
            if self._lookup is None or self._lookup.done():
                self._lookup = asyncio.create_task(self._look_up())
            await asyncio.wait([self._lookup], timeout=wait)

    async def _look_up(self) -> None:
        self._agent.roster.members = await self._discovery.members(self._agent.config.peers)
        self._looked_up = time.monotonic()
        self._runtime.changed()

    async def _serve(self, channel: SignedChannel, first: Message) -> None:
        if isinstance(first, Survey):
            channel.send(self._rows(first))
        elif isinstance(first, RankReport | SeatLookup):
            address = str(Address(channel.remote_host, first.info.port))
            channel.send(self._watch.answer(first, address, self._runtime.now()))
        elif isinstance(first, HistoryQuestion):
            channel.send(HistoryAnswer(self._history()))
        elif isinstance(first, JobQuestion):
            channel.send(self._own_part(first))
        elif isinstance(first, Accept) and first.node in aliases(self._agent.node):
            try:
                channel.send(Accepted(await self._accept(first)))
            except UsageError as error:
                channel.send(Accepted(str(error), refused=True))
        elif isinstance(first, Offer):
            async with self._runtime.in_use():
                await answer(self._agent, channel, first)
            self._after_call()
        else:
            raise ChannelError("bad_message", f"a call cannot begin with {first.type}")

    def _rows(self, question: Survey) -> Rows:
        links = tuple(api.link_rows(self._status())) if question.links else ()
        rows = Rows(self._agent.node, links, self._agent.boot)
        if not question.status:
            return rows
        told = api.status(self._status())
        # Unlike its `last_success`, these leave out transfers in host memory.
        last = max(filter(None, told["last_successes"].values()), default=None)
        summary = _summaries.validate_python({**told, "last_success": last, "web": self.web})
        return replace(rows, status=summary)

    def _refused(self, host: str, error: ChannelError) -> None:
        declined(self._agent, error.reason, "called", host, str(error))

    def _own_part(self, question: JobQuestion) -> JobAnswer:
        return own_answer(self._status(), question)

    async def members(self) -> Members:
        """Returns the member list, which it first renews if that is old."""
        if time.monotonic() - self._looked_up > _LIST_KEPT:
            listed = self._agent.roster.members.addresses
            await self.discover(_RENEWAL_WAIT if listed else _LOOKUP_WAIT)
        return self._agent.roster.members

    async def job(self, name: str) -> JobReport:
        return await self._jobs.report(name, (await self.members()).addresses)

    async def fleet(self, nodes: Collection[str]) -> dict[str, Any]:
        """Returns `/api/v1/fleet`, on these nodes or on all."""
        await self.members()
        status, measured = self._status(), dict[str, float]()
        for link, state in status.links.items():
            if link.backend != HOST and (when := status.unix_time(state.succeeded)):
                measured[link.src_node] = max(when, measured.get(link.src_node, 0))
        own = self._rows(Survey(links=False, status=True))
        report = await self._fleet.report(self._agent.config.peers, own, measured, nodes)
        return {"node": own.node, **report.as_json()}

    async def accept(self, request: Accept) -> str:
        """Has the node that it names carry it out, and returns the answer. Raises UserError."""
        if request.node in aliases(self._agent.node):
            return await self._accept(request)
        answer = await self._ask(request.node, request, Accepted)
        if answer.refused:
            raise UsageError(answer.message)
        return answer.message

    async def history(self, node: str) -> dict[str, Any]:
        """Returns `/api/v1/history` of that node, or of this one. Raises UserError."""
        if node in ("", *aliases(self._agent.node)):
            return self._history()
        document = (await self._ask(node, HistoryQuestion(), HistoryAnswer)).document
        if node not in aliases(str(document.get("node"))):
            raise UserError(f"another node now answers at the address of {node}; ask again")
        return document

    async def _ask(self, node: str, question: Message, kind: type[M]) -> M:
        if not self._port:
            raise UsageError(
                f"this is {self._agent.node}, which has no peers; give the --url of {node}"
            )
        await self.discover()
        address = await self._fleet.address_of(self._agent.config.peers, node)
        try:
            with closing(await self._runtime.connect(address)) as channel:
                channel.send(question)
                return await expect(channel, kind)
        except ChannelError as error:
            raise UserError(f"{node} has not answered: {error}") from None

    async def matrix(self, cluster: bool) -> dict[str, Any]:
        node, roster = self._agent.node, self._agent.roster
        rows = {node: api.link_rows(self._status())}
        answers = await self._surveyed() if cluster and self._port else {}
        for each in answers.values():
            if isinstance(each, Rows):
                rows.setdefault(each.node, list(each.links))
        links = [row for each in rows.values() for row in each]
        return {
            "node": node,
            "nodes": sorted({*rows, *roster.contacts, *(str(r.get("src_node")) for r in links)}),
            "unreachable": [a for a, each in answers.items() if isinstance(each, ChannelError)],
            "not_asked": len(roster.members.listed - answers.keys()) if answers else 0,
            "links": links,
            "last_known": self._last_links.of_silent(answers) if answers else [],
        }

    async def _surveyed(self) -> dict[str, Rows | ChannelError]:
        """Callers share one survey, so that an open page cannot flood the peers."""
        if not self._agent.roster.members.addresses:
            await self.discover()
        if self._survey is None:
            roster = self._agent.roster
            known = [contact.address for contact in roster.contacts.values() if contact.address]
            addresses = list(dict.fromkeys([*known, *roster.members.addresses]))
            self._survey = asyncio.create_task(survey(addresses, self._token()))
            later = asyncio.get_running_loop().call_later
            self._survey.add_done_callback(lambda _: later(_SURVEY_KEPT, self._forget_survey))
        return await asyncio.shield(self._survey)

    def _forget_survey(self) -> None:
        self._survey = None
