"""The built-in coding matrices."""

import itertools
import math
import random

from ensemblekit import Decomposition, Index, Matrix, MemberCount, UsageError, component, limits


@component
class OneVsAll(Decomposition):
    """One member for each class, which tells it from the rest."""

    name = "one_vs_all"

    def build(self, classes: int) -> Matrix:
        _check_size(self.name, classes, classes)
        return tuple(tuple(1 if other == own else -1 for other in range(classes)) for own in range(classes))


@component
class OneVsOne(Decomposition):
    """One member for each pair of classes, which sees only their rows."""

    name = "one_vs_one"

    def build(self, classes: int) -> Matrix:
        _check_size(self.name, classes, math.comb(classes, 2))
        pairs = itertools.combinations(range(classes), 2)
        return tuple(tuple((k == first) - (k == second) for k in range(classes)) for first, second in pairs)


@component
class OutputCodes(Decomposition):
    """Each member tells one random half of the classes from the other half.

    members: the length of a class's code; by default 5 * log2(classes), or all the halvings if there are fewer.
    seed: seeds the search, which keeps the codes that lie furthest apart.
    """

    name = "output_codes"

    members: MemberCount | None = None
    seed: Index = 0

    def build(self, classes: int) -> Matrix:
        import numpy as np

        halvings = math.comb(classes, classes // 2) // (2 - classes % 2)
        members = self.members or min(halvings, math.ceil(5 * math.log2(max(classes, 2))))
        _check_size(self.name, classes, max(members, classes))
        draw = random.Random(self.seed)

        def candidate() -> Matrix:
            rows: list[tuple[int, ...]] = []
            while len(rows) < members:
                half = set(draw.sample(range(classes), classes // 2))
                row = tuple(1 if (k in half) == (0 in half) else -1 for k in range(classes))
                if row not in rows or len(rows) >= halvings:
                    rows.append(row)
            return tuple(rows)

        def least_distance(matrix: Matrix) -> float:
            codes = np.array(matrix, dtype=np.float32)
            return float(members - np.max(codes.T @ codes - 2 * members * np.eye(classes))) / 2

        tries = max(1, min(200, 200_000 // (members * classes)))
        best = max((candidate() for _ in range(tries)), key=least_distance)
        if least_distance(best) == 0:
            raise UsageError(
                f"{self.name}: {members} members did not give {classes} classes a code each; ask for more."
            )
        return best


def _check_size(name: str, classes: int, members: int) -> None:
    if members > limits.MEMBERS:
        raise UsageError(f"{name} on {classes:,} classes needs {members:,} members; the limit is {limits.MEMBERS:,}.")


DECOMPOSITIONS = (OneVsAll, OneVsOne, OutputCodes)
