# null leaves a setting to its default, which `pipeline COMMAND --help` describes.

embed:
  dataset: null  # A data set's name, a folder of class folders, or a table.
  root: null  # A named data set's folder, or where a table's paths start.
  path_column: null  # The heading of a table's photos.
  label_column: null  # The heading of a table's labels.
  group_column: null  # The heading of what must stay in one split.
  mask_column: null  # The heading of a table's mask files.
  label_separator: null  # What stands between several labels, or none.
  pixel_range: null  # Black and white in deep photos, as in 0:4095, or per-file. By default, chosen.
  page: null  # The page or frame to use, of files that have several.
  bands: null  # A TIFF's bands to use: one, or three as in 4,3,2.
  backbone: null  # A timm model, or hf-hub:OWNER/NAME.
  weights: null  # A local .safetensors file, in place of the hub's.
  backbone_args: null  # For its constructor, as in init_values=1e-5,depth=24.
  mean: null  # In place of the backbone's own, as in 0.485,0.456,0.406.
  std: null  # In place of the backbone's own, as in 0.229,0.224,0.225.
  size: null  # A view's side in pixels, or WIDTHxHEIGHT.
  tile: null  # The side of the pieces in which the backbone sees a view; 0 for none.
  ignore: null  # A picture that is white where every photo is to be hidden.
  within: null  # A run, outside whose evidence the backbone is to see nothing.
  views: null  # Augmented views of each training photo. By default 1, or 0 from 1,200 photos or tiles.
  turned_views: null  # Further views that are rotated and scaled.
  flip: null  # Mirror half of the augmented views.
  recolour: null  # Change the colours of augmented views.
  storage: null  # How tokens are stored: int4, int8 or fp16.
  compression: null  # Of a new cache: zstd or none. By default, zstd in a bucket.
  framing: null  # The evaluation view: centre (the papers' sets) or whole (your own photos).
  probes: null  # Training photos to probe by region, for grounding.
  group_by_folder: null  # Keep each CLASS/GROUP subfolder in one split.
  skip_unreadable: null  # Go on without unreadable photos, and record them.
  images_per_chunk: null  # The most images in a file of a new cache.

fit_head:
  head: null  # comfe, pdiscoformer, linear, or a head of your own.
  recipe: null  # For comfe, grounded or paper. For pdiscoformer, grounded, paper or pdisconet.
  seed: null  # Decides initial weights, order and held-out images.
  folds: null  # Calibrate out of this many folds; 0 for none. By default, a small data set has 3.
  memory_gb: null  # Stream a cache that is larger than this.
  checkpoint_seconds: null  # The least time between checkpoints.
  epochs: null  # By default, set by the size of the data set.
  batch_size: null  # Images a step.
  learning_rate: null  # The peak rate.
  holdout: null  # The share of training images that calibrate, before they join in.
  clean_class: null  # The class that means "nothing here". By default, found from the photos.
  clean: null  # Look for such a class.
  masks: null  # Training photos whose masks or boxes steer the evidence. By default, your own do.
  evidence: null  # Where to look: object, subject, texture, patches, labels, masks, gate. By default, chosen from the photos.
  parts: null  # Parts to find; in ComFe's paper recipe, components.
  layers: null  # ComFe's decoder layers.
  hidden: null  # The width of their feed-forward blocks.
  dropout: null  # In ComFe's decoder, or of whole parts.
  prototypes_per_class: null  # ComFe's prototypes for each class.
  patch_temperature: null  # τ1, of patches to components.
  class_temperature: null  # τ2, of components to prototypes.
  label_smoothing: null  # Of the class targets.
  backgrounds: null  # Grounded ComFe's background components.
  background_class: null  # Whether ComFe's paper recipe has one.
  classification_weight: null  # The weight of the classification loss; 0 drops it.
  role_weight: null  # The weight of the role loss; 0 drops it.
  distillation_weight: null  # The weight of the distillation loss; 0 drops it.
  evidence_weight: null  # The weight of the evidence loss; 0 drops it.
  part_prior_weight: null  # The weight of the part prior loss; 0 drops it.
  patch_weight: null  # The weight of the patch loss; 0 drops it.
  sparsity_weight: null  # The weight of the sparsity loss; 0 drops it.
  consistency_weight: null  # The weight of the consistency loss; 0 drops it.
  cluster_weight: null  # The weight of the cluster loss; 0 drops it.
  contrast_weight: null  # The weight of the contrast loss; 0 drops it.
  discriminative_weight: null  # The weight of the discriminative loss; 0 drops it.
  component_weight: null  # The weight of the component loss; 0 drops it.
  prototype_contrast_weight: null  # The weight of the prototype contrast loss; 0 drops it.
  presence_weight: null  # The weight of the presence loss; 0 drops it.
  orthogonality_weight: null  # The weight of the orthogonality loss; 0 drops it.
  equivariance_weight: null  # The weight of the equivariance loss; 0 drops it.
  total_variation_weight: null  # The weight of the total variation loss; 0 drops it.
  background_presence_weight: null  # The weight of the background presence loss; 0 drops it.
  entropy_weight: null  # The weight of the entropy loss; 0 drops it.
  concentration_weight: null  # The weight of the concentration loss; 0 drops it.
