"""Compile the example network, and say what was measured and what was chosen."""

from pathlib import Path

import eqsat

fast = eqsat.compile(Path(__file__).with_name("network.mlir"))
print(fast)
for rewrite in fast.result.rewrites:
    if rewrite.op == "tosa.conv2d":
        lost = ", ".join(a.rule for a in rewrite.alternatives)
        print(f"  {Path(rewrite.location).name}: {rewrite.rules[-1]} beat {lost}")
print(f"speed-up over IREE alone: {fast.speedup:.2f}x, measured")
