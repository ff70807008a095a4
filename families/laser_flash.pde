# Laser flash: a pulse heats a disc's front, and a detector of unknown gain and offset watches its back.
T_t = a*T_xx
V = gain*T(x=L) + offset
L = 2[mm]

x in [0, L]
t in [0, 0.5[s]], 501 frames
dn(T) = L/a*where(t < 1[ms], 1/1[ms], 0) - Bi/L*T at x = 0
dn(T) = -Bi/L*T at x = L
T = 0 at t = 0

unknown a, Bi, gain, offset

simulate:
  a ~ loguniform(5, 20)
  Bi ~ uniform(0.05, 0.3)
  gain ~ uniform(1, 5)
  offset ~ uniform(-1, 1)
  observe V
