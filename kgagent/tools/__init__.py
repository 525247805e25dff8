"""The user's graph as agents see it: `ctx.kg` and the built-in capabilities."""
