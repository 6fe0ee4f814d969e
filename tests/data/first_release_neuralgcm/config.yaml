seed: 0
device: auto
distributed:
  coordinator: null
  processes: 1
  rank: 0
logger:
  name: local
  project: geohybrid
  entity: null
  group: null
  offline: false
sweep: null
note: null
cache: cache
out: run
run: null
compare: null
resume: false
init_from: null
model:
  name: neuralgcm
  checkpoint: bundled
  config: null
  init: official
  latent_size: null
  layer_size: null
  num_blocks: null
  num_hidden_layers: null
  n_cnn_features: null
  positional_latent_size: null
  surface_model_latent_size: null
  surface_model_layer_size: null
  surface_model_output_size: null
  n_inner_dycore_steps: null
  bindings: []
  freeze: []
  train_only: []
  towers: native
  allow: []
  store: https://storage.googleapis.com/neuralgcm/models
data:
  source: teacher
  path: null
  train: null
  validation: null
  test: null
  split:
  - 0.6
  - 0.2
  - 0.2
  every_hours: 1
  forcing_lag_hours: 24
loss:
  spectrum_weight: 0.0
  bias_weight: 0.0
  crps_members: 0
  reconstruct: false
  variables: null
  top_hpa: 50.0
train:
  steps: 2
  batch_size: 1
  learning_rate: 0.0001
  optimiser: adam
  validate_every: 1
  validation_starts: 4
  keep: best
  rollout_hours: 1
  final_rollout_hours: null
eval:
  hours: 3
  starts: 4
  members: 1
  climatology: null
  clip_water: true
