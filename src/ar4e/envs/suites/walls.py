"""Wall segments of grid mazes."""

from collections.abc import Callable, Set

type Cell = tuple[int, int]


def trace_walls(
    wall_cells: Set[Cell], convert_to_position: Callable[[float, float], tuple[float, float]]
) -> list[tuple[float, float, float, float]]:
    """Return the outline of the wall cells as (x1, y1, x2, y2) segments.

    Args:
        wall_cells: The indices of the cells that are walls.
        convert_to_position: Maps cell indices to a position. Integers are the cells' centers.
    """
    return [
        (
            *convert_to_position(i + (di - dj) / 2, j + (dj - di) / 2),
            *convert_to_position(i + (di + dj) / 2, j + (dj + di) / 2),
        )
        for i, j in sorted(wall_cells)
        for di, dj in ((-1, 0), (1, 0), (0, -1), (0, 1))
        if (i + di, j + dj) not in wall_cells
    ]
