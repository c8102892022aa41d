"""How `jit` runs a function that no single kernel can: as regions between Python statements."""
