"""Runs one pgbench against each of several servers, and lets them take short turns.

pgbench runs for whole seconds, and its new backends spend their first ones on page faults. A
machine's speed drifts by more than two servers differ over that time. So each pgbench connects and
warms its backends once, and is then stopped and continued with signals. Its log of transactions
says afterwards what it did in each turn.
"""

import os
import signal
import time
from bisect import bisect_right
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from bufmap_bench import BenchError

from .cluster import Background, Cluster

LOG_PREFIX, WARM_NAME = "transactions", "warm client"
WARM_BACKENDS = f"SELECT pid FROM pg_stat_activity WHERE application_name = '{WARM_NAME}'"
# A client's first transaction runs `warm_up`, and then says so in pg_stat_activity.
PRELUDE = """\\if :cold
\\set cold 0
{warm_up};
SET application_name = '{name}';
\\endif
"""


@dataclass
class Turn:
    """Times are seconds since the epoch, as in pgbench's log."""

    start: float
    end: float  # pgbench had been stopped, and the server had answered all that it was sent.
    counts: list[int]  # The transactions that each client began.
    latencies_ns: list[float] = field(default_factory=list)

    @property
    def client_rates(self) -> list[float]:
        return [count / (self.end - self.start) for count in self.counts]


def add_log(turns: Sequence[Turn], lines: Iterable[str]) -> None:
    """Gives each transaction to the turn in which it began."""
    starts = [turn.start for turn in turns]
    for line in lines:
        client, _number, latency_us, _script, seconds, microseconds = line.split()[:6]
        ended = int(seconds) + int(microseconds) / 1e6
        began = ended - int(latency_us) / 1e6
        index = bisect_right(starts, began) - 1
        if index >= 0 and began < turns[index].end:
            turns[index].counts[int(client)] += 1
            if ended < turns[index].end:  # Any other latency includes the others' turns.
                turns[index].latencies_ns.append(int(latency_us) * 1e3)


def _wait_until_asleep(pids: Iterable[int]) -> None:
    for pid in pids:
        while Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] in b"RD":
            time.sleep(0.0002)


class _Player:
    """A pgbench that is stopped, except in its turns."""

    def __init__(self, cluster: Cluster, pgbench: Background, clients: int,
                 reconnects: bool) -> None:
        self._cluster, self._pgbench, self._clients = cluster, pgbench, clients
        self._turns: list[Turn] = []
        self._backends: list[int] = []
        log = cluster.directory / f"{LOG_PREFIX}.{pgbench.process.pid}"
        while not (log.exists() if reconnects else len(self._backends) >= clients):
            time.sleep(0.05)
            self._expect_running()
            if not reconnects:
                self._backends = [int(pid) for pid in cluster.sql(WARM_BACKENDS).split()]
        self._pause()

    def take_turn(self, seconds: float) -> None:
        start = time.time()
        self._pgbench.process.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        self._pause()
        self._turns.append(Turn(start, time.time(), [0] * self._clients))

    def finish(self) -> list[Turn]:
        self._pgbench.process.send_signal(signal.SIGALRM)  # This tells it that its time is up.
        self._pgbench.process.send_signal(signal.SIGCONT)
        self._pgbench.finish()
        for log in self._cluster.directory.glob(f"{LOG_PREFIX}.{self._pgbench.process.pid}*"):
            with log.open() as lines:
                add_log(self._turns, lines)
            log.unlink()
        return self._turns

    def _pause(self) -> None:
        self._expect_running()
        self._pgbench.process.send_signal(signal.SIGSTOP)
        try:
            _wait_until_asleep([self._pgbench.process.pid, *self._backends])
        except (FileNotFoundError, ProcessLookupError) as error:
            raise BenchError(f"a backend has exited:\n{self._cluster.log[-2000:]}") from error

    def _expect_running(self) -> None:
        if self._pgbench.process.poll() is not None:
            raise BenchError(f"pgbench ended early: {self._pgbench.finish()}")


def take_turns(clusters: Mapping[str, Cluster], pgbench: Path, script: str, warm_up: str,
               clients: int, rounds: int, seconds: float, *options: str) -> dict[str, list[Turn]]:
    """Returns each cluster's turns, one for each round. With --connect, no backend is warmed."""
    reconnects = "--connect" in options
    prelude = "" if reconnects else PRELUDE.format(warm_up=warm_up, name=WARM_NAME)
    with ExitStack() as running:
        players = {}
        for name, cluster in clusters.items():
            while cluster.sql(WARM_BACKENDS):  # Those of the last call may still be exiting.
                time.sleep(0.05)
            cluster.write("script.sql", prelude + script)
            players[name] = _Player(cluster, running.enter_context(cluster.spawn(
                pgbench, "--file=script.sql", "--define=cold=1", "--no-vacuum", "--time=100000000",
                f"--client={clients}", f"--jobs={min(clients, len(os.sched_getaffinity(0)))}",
                "--log", f"--log-prefix={LOG_PREFIX}", *options)), clients, reconnects)
        order = list(players.values())
        for number in range(rounds):
            for player in order if number % 2 == 0 else reversed(order):
                player.take_turn(seconds)
        turns = {name: player.finish() for name, player in players.items()}
    return turns
