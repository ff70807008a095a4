# Two pore volumes of solute pass a column at the speed v. A share f of the sites sorbs at once, the rest at the rate k.
(1 + f*K)*c_t = dispersivity*v*c_xx - v*c_x - k*((1 - f)*K*c - s)
s_t = k*((1 - f)*K*c - s)
outflow = c(x=L)
L = 10[cm]

x in [0, L]
t in [0, 30[h]], 121 frames
c - dispersivity*c_x = where(v*t < 2*L, 1, 0) at x = 0
open at x = L
c = 0 at t = 0
s = 0 at t = 0

given v [cm/h]
shared dispersivity, K, k, f in [0, 1]

simulate:
  v ~ loguniform(3, 20)
  dispersivity = 0.4
  K = 1.5
  k = 0.4
  f = 0.4
  observe outflow
