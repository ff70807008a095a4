lumped b
b_t = -(k + j)*b
b = 1 at t = 0
