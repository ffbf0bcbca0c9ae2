"""A linear predictor is fitted under any loss through a `Solver`, by Newton's method or, with a penalty, by L-BFGS."""
