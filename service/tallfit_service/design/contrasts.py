"""Which categories of a term leave out their reference level, so that the model has full rank."""

from itertools import combinations

from tallfit_service.design.expression import Expression


def codings_of(
    categories: list[Expression],
    numeric: frozenset[Expression],
    spanned: set[frozenset[Expression]],
) -> list[dict[Expression, bool]]:
    """Code a term so that it adds just what earlier terms do not span; True marks "reduced".

    A term spans one piece for each subset of its categories, all of them reduced. Two pieces that
    differ by one reduced category join into one that has all of that category's levels. This is
    the scheme of patsy and formulaic, and gives their column names.
    """
    codings: list[dict[Expression, bool]] = []
    for size in range(len(categories) + 1):
        for subset in combinations(categories, size):
            if (piece := numeric.union(subset)) in spanned:
                continue
            spanned.add(piece)
            codings.append(dict.fromkeys(subset, True))
            while _join_one(codings):
                pass
    return codings


def _join_one(codings: list[dict[Expression, bool]]) -> bool:
    codings.sort(key=len)
    for position, larger in enumerate(codings):
        for smaller in codings[:position]:
            extra = larger.items() - smaller.items()
            if len(larger) == len(smaller) + 1 and len(extra) == 1:
                ((variable, reduced),) = extra
                if reduced:
                    codings.remove(smaller)
                    codings.remove(larger)
                    codings.append({**larger, variable: False})
                    return True
    return False
