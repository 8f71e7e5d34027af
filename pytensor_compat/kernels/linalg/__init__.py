"""Products, factors and convolutions: in plain loops, or by BLAS and LAPACK."""
