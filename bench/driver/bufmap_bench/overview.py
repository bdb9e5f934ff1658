"""The first screen of the report and of the summary: tps, the headline ratios and the losses."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Optional

from . import tables
from .ratios import BEST_PEER, Comparison, comparisons, published
from .results import SOURCES, Experiment, Run, Series, labelled
from .standing import Standing, Verdict, absent_peers, standings, verdict_on

LEGEND = ("Above 1 bufmap is faster. ~ marks no clear difference. * marks more clients than CPUs, "
          "which shows preemption and not scaling. The rivals are the baselines, which are the "
          "designs that bufmap replaces (partitioned and dynahash are PostgreSQL's, and array is "
          "vmcache's), and the peers, which are other libraries. Yardsticks, such as floor or lru, "
          "are further down.")
_WIDTH = 100
_LOSSES = {Verdict.BEHIND: "Clear losses",
           Verdict.BEHIND_UNJUDGED: "Behind, in under 3 rounds",
           Verdict.BEHIND_IN_NOISE: "Behind, within the noise"}


@dataclass
class Row:
    """A row of a table, about one experiment."""

    run: Run
    experiment: Experiment
    cells: list[str]


@dataclass
class Part:
    """What one source shows. Measured and modelled figures never share a part."""

    source: str
    tally: str
    heading: list[str]
    headlines: list[Row]
    losses: dict[Verdict, list[Row]]  # Their cells are a name, the worst ratio and the places.

    def loss_heading(self, verdict: Verdict) -> list[str]:
        title = labelled(_LOSSES[verdict], self.source)
        return [title, "worst", "to whom, and where"] if self.losses[verdict] else [
            f"{title}: none", "", ""]


@dataclass
class Overview:
    machines: list[str]
    warnings: list[str]
    curves: list[tuple[Run, Experiment]]  # The measured ones of tps against clients.
    parts: list[Part]


def _name(run: Run, experiment: Experiment, ours: Series) -> str:
    return f"{run.name} {experiment.name}" + f": {ours.contender}" * (ours.contender != "bufmap")


def _ends(ours: Series) -> list[float]:
    """The first point and the last at which each client has a CPU, or else just the first."""
    xs = [x for x, point in ours.points.items() if not point.oversubscribed]
    return sorted({xs[0], xs[-1]}) if xs else list(ours.points)[:1]


def _quoted(comparison: Optional[Comparison], xs: list[float]) -> str:
    """Such as "1.18, 1.36 boost". A rival is named after the last ratio that is over it."""
    if comparison is None:
        return ""
    ratios = [comparison.ratios.get(x) for x in xs]
    cells = []
    for x, ratio, following in zip(xs, ratios, [*ratios[1:], None]):
        if ratio is None:
            cells.append("-")
            continue
        clear = verdict_on(comparison.ours, x, ratio) in (Verdict.AHEAD, Verdict.BEHIND)
        named = following is None or following.against != ratio.against
        cells.append("~" * (not clear) + f"{ratio.value.median:.2f}" + f" {ratio.against}" * named)
    return ", ".join(cells)


def _published_gain(experiment: Experiment, x: float) -> str:
    """The gain that was published for about as many clients, if any was."""
    if not experiment.published or experiment.x_axis != "clients":
        return ""
    *_, gains = published(experiment.published[0]).speed_ups.values()
    near = max((clients for clients in gains if x / 2 < clients <= x), default=1)
    return f"{gains[near]:.2f} at {tables.position(near)}" if near > 1 else ""


def _headlines(run: Run, source: str) -> list[Row]:
    """Of a load that ran at several sizes, as `hot 16K` and `hot 1M`, the last is quoted."""
    loads: dict[str, list[Row]] = {}
    for experiment in run.experiments:
        baselines = {one.contender for one in experiment.series if one.role == "baseline"}
        compared = comparisons(experiment, brief=True)
        own = [one for one in experiment.series if (one.role, one.source) == ("ours", source)]
        rows = []
        # Any others of ours are variants, unless one may be a published experiment's patch.
        for ours in own if experiment.published else own[:1]:
            over = {"baseline" if one.versus in baselines else one.versus: one
                    for one in compared if one.ours is ours}
            xs = _ends(ours)
            quotients = [_quoted(over.get(rival), xs) for rival in ("baseline", BEST_PEER)]
            if any(quotients):
                places = ", ".join(tables.marked(experiment, x) for x in xs)
                unit = f" {experiment.x_axis}" * (experiment.x_axis != "clients")
                rows.append(Row(run, experiment, [_name(run, experiment, ours), places + unit,
                                                  *quotients, _published_gain(experiment, xs[-1])]))
        if rows:
            loads[re.split(r" \d", experiment.name)[0]] = rows
    return [row for rows in loads.values() for row in rows]


def _loss(points: list[Standing]) -> Row:
    first = points[0]
    places: dict[str, list[str]] = {}
    for one in points:
        places.setdefault(one.ratio.against, []).append(tables.marked(one.experiment, one.x))
    unit = f" {first.experiment.x_axis}" * (first.experiment.x_axis != "clients")
    return Row(first.run, first.experiment, [
        _name(first.run, first.experiment, first.ours),
        f"{min(one.ratio.value.median for one in points):.2f}",
        "; ".join(f"{rival} at {', '.join(xs)}{unit}" for rival, xs in places.items())])


def _losses(points: list[list[Standing]], verdict: Verdict) -> list[Row]:
    """Each rival that clearly wins has a row, so that none hides another. The rest share one."""
    clear = verdict is Verdict.BEHIND
    rows: dict[tuple[int, str], list[Standing]] = {}
    for point in points:
        for one in point if clear else point[:1]:
            if one.verdict is verdict:
                rows.setdefault((id(one.ours), one.ratio.against * clear), []).append(one)
    return sorted(map(_loss, rows.values()), key=lambda row: row.cells[1])


def _tally(points: list[list[Standing]], source: str) -> str:
    counts = Counter(point[0].verdict for point in points)
    ahead, behind = counts[Verdict.AHEAD], counts[Verdict.BEHIND]
    return (f"Of {len(points)} {source} points, bufmap is clearly ahead of every rival at {ahead}, "
            f"clearly behind one at {behind}, and too close to call at "
            f"{len(points) - ahead - behind}.")


def _part(runs: list[Run], points: list[list[Standing]], source: str) -> Part:
    heading = [labelled("Headline ratios", source), "clients", "over the baseline",
               "over the best peer", "published gain"]
    rows = [row for run in runs for row in _headlines(run, source)]
    used = [i for i in range(len(heading)) if any(row.cells[i] for row in rows)]
    for row in rows:
        row.cells = [row.cells[i] for i in used]
    losses = {verdict: _losses(points, verdict) for verdict in _LOSSES}
    return Part(source, _tally(points, source), [heading[i] for i in used], rows,
                {verdict: found for verdict, found in losses.items()
                 if found or verdict is Verdict.BEHIND})


def _machine(run: Run) -> str:
    facts = run.machine | {"cpus": run.machine.get("usable cpus", run.machine.get("cpus", "?"))}
    forms = {"bufmap": "bufmap {}", "processor": "{}", "cpus": "CPUs: {}",
             "numa node ids": "NUMA ids: {}"}
    return "; ".join(form.format(facts[name]) for name, form in forms.items() if name in facts)


def _machines(runs: list[Run]) -> list[str]:
    """If the suites ran on several, each is said to be theirs."""
    suites: dict[str, list[str]] = {}
    for run in runs:
        suites.setdefault(_machine(run), []).append(run.name)
    return [f"{', '.join(names)}: " * (len(suites) > 1) + machine
            for machine, names in suites.items()]


def _warnings(run: Run) -> list[str]:
    faults = {f"FAILED: {run.name} has failed rounds ({len(run.failures)}).": bool(run.failures),
              f"INCOMPLETE: {run.name} stopped before its last point.": not run.complete,
              f"NOT OPTIMISED: the rates of {run.name} mean nothing.":
              "NOT OPTIMISED" in run.machine.get("compiler", "")}
    return [text for text, holds in faults.items() if holds] + absent_peers(run)


def of(runs: list[Run]) -> Overview:
    experiments = [(run, experiment) for run in runs for experiment in run.experiments]
    points = [one for pair in experiments for one in standings(*pair)]
    by_source = {source: [point for point in points if point[0].ours.source == source]
                 for source in SOURCES}
    return Overview(
        _machines(runs), [text for run in runs for text in _warnings(run)],
        [(run, one) for run, one in experiments if (one.unit, one.x_axis) == ("tps", "clients")
         and all(series.source == "measured" for series in one.series)],
        [_part(runs, found, source) for source, found in by_source.items() if found])


def _curves(curves: list[tuple[Run, Experiment]]) -> tables.Table:
    """Of each experiment, the first of ours and the first baseline."""
    rows = []
    above = None
    for run, experiment in curves:
        heading, *rates = tables.rates(experiment, spreads=False)
        rows += [heading] * (heading != above)
        above = heading
        roles = [series.role for series in experiment.series]
        rows += [[f"{run.name} {experiment.name}: {row[0]}", *row[1:]]
                 for i, row in enumerate(rates) if roles.index(roles[i]) == i]
    return [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ")


def _indented(row: Row) -> list[str]:
    return ["  " + row.cells[0], *row.cells[1:]]


def text(overview: Overview) -> str:
    blocks = ["\n".join(map(_wrapped, [*overview.machines, *(one.tally for one in overview.parts),
                                       *overview.warnings]))]
    if overview.curves:
        blocks.append("Transactions per second\n" + tables.aligned(_curves(overview.curves)))
    for part in overview.parts:
        if part.headlines:
            table = [part.heading, *map(_indented, part.headlines)]
            blocks.append(textwrap.dedent(tables.aligned(table, str.ljust)))
        table = []
        for verdict, rows in part.losses.items():
            table += [part.loss_heading(verdict), *map(_indented, rows)]
        blocks.append(textwrap.dedent(tables.aligned(table, str.ljust)))
    return "\n\n".join([*blocks, _wrapped(LEGEND)])
