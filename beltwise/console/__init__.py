"""The web console of `beltwise tune`. The browser only draws: every decision is made here, by `Rule`."""
