"""The default search: Bayesian optimization whose acquisition function is maximized by evolution.

Read the modules in this order:

- `algorithm`: the options, and one `Proposer` for each fidelity.
- `proposer`: how one proposal is made: initial design, local refinement, or evolution.
- `acquisition`: the score of a candidate, for one objective or several.
- `candidate_pool`, `observations`: the candidates of one proposal, and the results so far.
- `boundary_prior`: the preference for the interior of numeric ranges, and the initial design.
- `refinement`: a local quadratic model for continuous genes, late in a search.
- `fidelities`: how the budget is divided among fidelities.
- `hints`: the use of results from an earlier version of the space.
"""
