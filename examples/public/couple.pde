c_t = (D(c)*c_x)_x
no flux on boundary
c = where(x < 1755.1, 0, 1) at t = 0
