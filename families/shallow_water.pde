# Shallow water in a closed channel: the depth h and the discharge q, with friction on the bed.
h_t + q_x = 0
q_t + (q^2/h + g*h^2/2)_x = -f*q/h

x in [0, 10]
t in [0, 1], 51 frames
q = 0 on boundary
q = 0 at t = 0

unknown g in [0, inf]
unknown f in [0, inf]

simulate:
  g ~ uniform(9, 11)
  f ~ uniform(0.3, 0.8)
  h ~ gp(length=1.5, min=0.85, max=1.15)
