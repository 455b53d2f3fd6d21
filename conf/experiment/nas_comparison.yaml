# @package _global_
# The default search and every baseline on thirteen benchmarks. It needs the graph and optuna extras.
repeats: 50
history: improvements
budget:
  evaluations: 100
report:
  baseline: random_search
hydra:
  sweeper:
    params:
      problem: >-
        {name:nasbench201,dataset:cifar10-valid},{name:nasbench201,dataset:cifar100},
        {name:nasbench201,dataset:ImageNet16-120},{name:nasbench101},
        {name:nasbench_graph,dataset:cora},{name:nasbench_graph,dataset:citeseer},
        {name:nasbench_graph,dataset:pubmed},{name:nasbench_graph,dataset:cs},
        {name:nasbench_graph,dataset:physics},{name:nasbench_graph,dataset:photo},
        {name:nasbench_graph,dataset:computers},{name:nasbench_graph,dataset:arxiv},
        {name:nasbench_graph,dataset:proteins}
      # The options undo NAS-Bench-101's presets, which are meant for thirty times this budget.
      algorithm: >-
        {name:bayesian_evolution},{name:random_search},{name:optuna},{name:local_search},
        {name:bananas},{name:reinforce},{name:regularized_evolution,population:10},
        {name:neural_predictor,samples:1000,top_k:5},{name:nas_ea_fa,population:10,top_k:5},
        {name:nas_ea_fa_v2,population:10,top_k:3,diverse:2}
