"""Small float-graph rewrites towards ops that the compiler maps. `pipeline` holds their order."""
