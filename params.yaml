# null leaves a setting to its default, which `pipeline COMMAND --help` describes.

embed:
  dataset: null  # A data set's name, a folder of class folders, or a table.
  root: null  # A named data set's folder, or where a table's paths start.
  backbone: null  # A timm vision transformer.
  weights: null  # A local .safetensors file, in place of the hub's.
  size: null  # The side of a view, in pixels.
  views: null  # Augmented views of each training photo.
  turned_views: null  # Further views that are rotated and scaled.
  storage: null  # How tokens are stored: int4, int8 or fp16.
  framing: null  # The evaluation view: centre (the papers' sets) or whole (your own photos).
  probes: null  # Training photos to probe by region, for grounding.
  group_by_folder: null  # Keep each CLASS/GROUP subfolder in one split.
  skip_unreadable: null  # Go on without unreadable photos, and record them.
  images_per_chunk: null  # The most images in a file of a new cache.

fit_head:
  head: null  # comfe, pdiscoformer or linear.
  recipe: null  # For comfe, grounded or paper. For pdiscoformer, grounded, paper or pdisconet.
  parts: null  # Parts to find; in ComFe's paper recipe, components.
  epochs: null  # By default, set by the size of the data set.
  batch_size: null  # Images a step, in two views each.
  seed: null  # Decides initial weights, order and held-out images.
  learning_rate: null  # The peak rate.
  holdout: null  # The share of training images that calibrate, before they join in.
  memory_gb: null  # Stream a cache that is larger than this.
  checkpoint_seconds: null  # The least time between checkpoints.
  layers: null  # ComFe's decoder layers.
  hidden: null  # The width of their feed-forward blocks.
  backgrounds: null  # Grounded ComFe's background components.
  prototypes_per_class: null  # ComFe's prototypes for each class.
  patch_temperature: null  # τ1, of patches to components.
  class_temperature: null  # τ2, of components to prototypes.
  label_smoothing: null  # Of the class targets.
  background_class: null  # Whether ComFe's paper recipe has one.
  dropout: null  # In ComFe's decoder, or of whole parts.
  classification_weight: null  # The weight of the classification loss; 0 drops it.
  cluster_weight: null  # The weight of the cluster loss; 0 drops it.
  discriminative_weight: null  # The weight of the discriminative loss; 0 drops it.
  component_weight: null  # The weight of the component loss; 0 drops it.
  contrast_weight: null  # The weight of the component contrast loss; 0 drops it.
  prototype_contrast_weight: null  # The weight of the prototype contrast loss; 0 drops it.
  consistency_weight: null  # The weight of the consistency loss; 0 drops it.
  evidence_weight: null  # The weight of the evidence loss; 0 drops it.
  part_prior_weight: null  # The weight of the part prior loss; 0 drops it.
  role_weight: null  # The weight of the role loss; 0 drops it.
  distillation_weight: null  # The weight of the distillation loss; 0 drops it.
  presence_weight: null  # The weight of the presence loss; 0 drops it.
  background_presence_weight: null  # The weight of the background presence loss; 0 drops it.
  total_variation_weight: null  # The weight of the total variation loss; 0 drops it.
  orthogonality_weight: null  # The weight of the orthogonality loss; 0 drops it.
  equivariance_weight: null  # The weight of the equivariance loss; 0 drops it.
  entropy_weight: null  # The weight of the entropy loss; 0 drops it.
  concentration_weight: null  # The weight of the concentration loss; 0 drops it.
