"""4D-Var in the ocean, with the true adjoint of its scheme."""
