"""Tests a Neural Engine kernel on any machine: pytest test_kernel.py"""

import numpy as np
import pytest

from propane import mil

INPUTS, OUTPUTS, TOKENS = 48, 80, 32


def projection(offset: int) -> str:
    """relu(w x), with the weights in the blob at `offset`."""
    weight = f"tensor<fp16, [{OUTPUTS}, {INPUTS}, 1, 1]>"
    blob = f'BLOBFILE(path = string("{mil.WEIGHT_PATH}"), offset = uint64({offset}))'
    result = f"tensor<fp16, [1, {OUTPUTS}, 1, {TOKENS}]>"
    return f"""program(1.3) {{
      func main<ios18>(tensor<fp16, [1, {INPUTS}, 1, {TOKENS}]> x) {{
        {weight} w = const()[val = {weight}({blob})];
        {result} wx = conv(x = x, weight = w);
        {result} y = relu(x = wx);
      }} -> (y);
    }}"""


@pytest.mark.parametrize("chip", ["m1", "m4"])
def test_projection(chip: str) -> None:
    rng = np.random.default_rng(0)
    w = rng.normal(0, 0.2, (OUTPUTS, INPUTS)).astype(np.float16)
    x = rng.normal(0, 1, (INPUTS, TOKENS)).astype(np.float16)
    weights = mil.Weights()
    text = projection(weights.add(w))
    assert not [finding for finding in mil.check(text, chip=chip) if finding.is_error]

    program = mil.Engine("emu", chip=chip).compile(text, weights)
    y = program.run(x=x.reshape(1, INPUTS, 1, TOKENS))["y"]

    want = np.maximum(w.astype(float) @ x.astype(float), 0)
    np.testing.assert_allclose(y.reshape(OUTPUTS, TOKENS), want, rtol=2e-3, atol=5e-3)
