"""A diffusivity from one CSV file: five thermocouples in a bar whose end is heated and cooled in turn.

bar.csv is synthetic: the closed-form thermal wave with D = 35 mm²/s, plus sensor offsets and noise.
"""

from pathlib import Path

import pdedsl

result = pdedsl.fit("T_t = D*T_xx", Path(__file__).with_name("bar.csv"), sensor_offsets=True, report="bar.html")
print(*result.notes, result, sep="\n")
