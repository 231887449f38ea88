"""Einsum of one or two operands, as transposes, sums and a matrix product."""

import math

from mapper.frontend.lowering.builder import Builder, Source
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.rules.matmul import matmul, reshaped_source
from mapper.frontend.lowering.rules.reduction import reduce
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node


@limit("there may be two operands at most, with no diagonal and no broadcast index")
def _plain_equation(node: Node) -> str | None:
    operands, _ = node.einsum_terms()
    sizes: dict[str, int] = {}
    for term, operand in zip(operands, node.inputs, strict=True):
        same = all(sizes.setdefault(letter, size) == size for letter, size in zip(term, operand.shape, strict=True))
        if len(operands) > 2 or len(set(term)) < len(term) or not same:
            return f"the equation is {node.attribute('equation')!r}"
    return None


@rule("Einsum", becomes="As MatMul, or a transpose and a reduction", limits=[_plain_equation], data_inputs=None)
def _einsum(builder: Builder, node: Node) -> Strided:
    terms, result = node.einsum_terms()
    sizes = dict(zip("".join(terms), (size for each in node.inputs for size in each.shape), strict=True))

    def arranged(index: int, *groups: str) -> Source:
        """An axis for each group of letters, having summed over the others."""
        source, term = builder.source(node.input(index)), terms[index]
        summed = [axis for axis, letter in enumerate(term) if letter not in "".join(groups)]
        if summed:
            source = reduce(builder, builder.view(source), "sum", summed)
        source = source.transposed([*(term.index(letter) for letter in "".join(groups)), *summed])
        return reshaped_source(builder, source, [math.prod(sizes[letter] for letter in group) for group in groups])

    if len(terms) == 1:
        return builder.view(arranged(0, *result))
    first, second = terms
    batch = [letter for letter in result if letter in first and letter in second]
    inner = "".join(letter for letter in first if letter in second and letter not in result)
    left, right = ("".join(each for each in term if each in result and each not in batch) for term in terms)
    product = matmul(builder, arranged(0, *batch, left, inner), arranged(1, *batch, inner, right))
    letters = [*batch, *left, *right]
    return builder.reshape(product, [sizes[each] for each in letters]).transposed(
        [letters.index(each) for each in result]
    )
