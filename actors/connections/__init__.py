"""Users' own database connections and engines. Nothing here imports a library that the user has not."""
