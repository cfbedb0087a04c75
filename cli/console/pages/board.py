"""Who is editing what, now."""

from itertools import groupby

from cli.console.pages.cells import ago
from cli.console.sheet import Column, Hop, NodeLink, Page, Row, Sheet, Table, empty
from fleet_memory.graph.presence import BoardCell, Collision
from harness_policy.nodes import file_node, node_id, run_node
from harness_policy.text import counted
from policy_service.api.groups import Api

_CELL_COLUMNS = [Column(), Column(fit="middle"), Column(fit="end"), Column(fit="middle"), Column(fit="right")]


class BoardPage(Page):
    """The screen that shows who is editing what."""

    title = "Board"

    def load(self, api: Api) -> Sheet:
        board = api.graph.board()
        if not board.cells:
            return empty(
                "No agent is at work.",
                "An agent appears here, with the file that it is editing, once it reports: through `harness "
                "hooks install`, under `harness exec`, or in a folder that `[sources] follow` names.",
                "Press 4 for the runs that have ended.",
            )
        columns = [Column(), Column(fit="middle"), Column(fit="end")]
        tables = [Table("Collisions", columns, [_collision_row(each) for each in board.collisions])]
        for repo, cells in groupby(board.cells, lambda cell: cell.repo):
            rows = [_cell_row(cell) for cell in cells]
            note = counted(len(rows), "harness", "harnesses")
            tables.append(Table(repo or "No repo yet", _CELL_COLUMNS, rows, note, aligned=True))
        return Sheet(tables)


def _collision_row(collision: Collision) -> Row:
    name = collision.name if collision.scope == "file" else f"branch {collision.name}"
    return Row(
        collision.node,
        [("!", "bold red"), (name, "bold red"), ", ".join(collision.runs)],
        [Hop("enter", collision.scope, NodeLink(collision.node))],
    )


def _cell_row(cell: BoardCell) -> Row:
    run = run_node(cell.runs[-1])
    alone = len(cell.runs) == 1 or not cell.harness
    hops = [
        Hop("enter", "run", NodeLink(run))
        if alone
        else Hop("enter", "harness", NodeLink(node_id("harness", cell.harness)))
    ]
    if cell.file and cell.repo:
        hops.append(Hop("f", "file", NodeLink(file_node(cell.repo, cell.file))))
    name = (cell.harness or cell.runs[-1]) + ("" if alone else f" ({len(cell.runs)} runs)")
    return Row(
        cell.harness,
        [
            ("!", "bold red") if cell.colliding else ("●", "green"),
            (name, "bold"),
            (cell.branch, "dim"),
            (cell.file, "red" if cell.colliding else "") if cell.file else ("not editing", "dim"),
            ago(cell.last_event),
        ],
        hops,
    )
