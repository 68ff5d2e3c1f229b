"""The values with which a traced function computes, and the expression graph that they make."""
