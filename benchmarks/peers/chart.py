"""A race as a bar chart in SVG: treecomp and the fastest correct peer, as multiples of the trainer."""

import textwrap
from html import escape

from benchmarks.peers.results import Race
from benchmarks.report import times
from benchmarks.workloads import MAIN

WIDTH, LEFT, RIGHT, TOP = 760, 130, 220, 48
BAR, GAP = 16, 12
OURS, PEER = "#1f6feb", "#9aa4af"


def svg(race: Race, size: int) -> str | None:
    """Return None where the race lacks the trainer or treecomp. A heat with a peer unbuilt is left out."""
    groups = _groups(race, size)
    if not groups:
        return None
    scale = (WIDTH - LEFT - RIGHT) / max(ratio for bars in groups.values() for _, ratio, _ in bars)
    title = f"Speed as a multiple of the trainer's: one thread, batches of {size:,}"
    parts, y = [_text(16, 28, title, 'font-size="15" font-weight="bold"')], TOP
    for workload, bars in groups.items():
        parts.append(_text(LEFT - 10, y + len(bars) * BAR / 2 + 4, workload, 'text-anchor="end"'))
        for engine, ratio, colour in bars:
            width = ratio * scale
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>')
            parts.append(_text(LEFT + width + 6, y + BAR - 5, f"{times(ratio)} {engine}"))
            y += BAR
        y += GAP
    note = "Grey: the fastest other engine with right answers. YDF scores its own model of the same shape."
    for line in textwrap.wrap(f"{note} {race.setting}", 125):
        y += 14
        parts.append(_text(16, y, line, 'font-size="10" fill="#57606a"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 14}" '
            f'viewBox="0 0 {WIDTH} {y + 14}" font-family="sans-serif" font-size="12" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',  # Readable on a dark page too.
            *parts,
            "</svg>\n",
        ]
    )


def _groups(race: Race, size: int) -> dict[str, list[tuple[str, float, str]]]:
    main = {each.name: race.heats[each.name] for each in MAIN if each.name in race.heats}
    groups = {}
    for workload, heat in (main or race.heats).items():
        trainer, peer = heat.right_seconds("trainer", size), heat.fastest_peer(size)
        ours = {name: seconds for name in heat.ours if (seconds := heat.right_seconds(name, size))}
        if trainer and peer and ours and heat.is_complete:
            groups[workload] = [(name, trainer / seconds, OURS) for name, seconds in ours.items()]
            groups[workload].append((peer[0], trainer / peer[1], PEER))
    return groups


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'
