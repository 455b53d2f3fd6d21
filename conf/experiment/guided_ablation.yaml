# @package _global_
# NAS-EA-FA V2 with operators that consult its surrogate. It takes problem=nasbench101.
repeats: 100
history: improvements
report:
  baseline: nas_ea_fa_v2
  names:
    nas_ea_fa_v2, mutation=guided_bitwise, crossover=guided_uniform: NAS-EA-FA V2, all guided
hydra:
  sweeper:
    params:
      method: >-
        nas_ea_fa_v2,v2_guided_mutation,v2_crossover,v2_guided_crossover,v2_initialization,
        v2_guided_initialization,v2_guided,random_search
