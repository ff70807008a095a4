2.3e6*T_t = k*laplace(T)
r in [0.0665, inf], cylinder
-2*pi*r*k*T_r = P/150 at r = 0.0665
T = 11.7 at r = inf
T = 11.7 at t = 0
Tf = T(r=0.0665) + Rb*P/150
given P(t)
