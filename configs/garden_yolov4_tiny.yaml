# YOLOv4-tiny for the Model Garden's trainer. Set num_classes and the two input paths, then:
#
#   od-edgetpu launch official.projects.yolo.train --experiment=yolo_darknet --mode=train_and_eval \
#     --config_file=garden_yolov4_tiny.yaml --model_dir=run --edgetpu_label_map=label_map.pbtxt
#
# or, for a finished run: od-edgetpu export --pipeline_config=run/params.yaml --label_map=... --output_dir=...
# --experiment=yolo_darknet
runtime:
  distribution_strategy: mirrored
  mixed_precision_dtype: float32
task:
  model:
    num_classes: 3
    input_size: [320, 320, 3]
    backbone:
      type: darknet
      darknet: {model_id: cspdarknettiny, min_level: 4, max_level: 5}
    decoder:
      type: yolo_decoder
      yolo_decoder: {version: v4, type: tiny}
    norm_activation:
      activation: relu6  # the Edge TPU fuses it into the convolution, which it cannot do with leaky or mish
      use_sync_bn: false
    detection_generator:
      scale_xy: {all: 1.05}
      iou_thresh: 0.01  # the lowest score kept, despite its name
      nms_thresh: 0.6
      max_boxes: 100
    anchor_boxes:
      anchors_per_scale: 3
      boxes: [box: [10, 14], box: [23, 27], box: [37, 58], box: [81, 82], box: [135, 169], box: [300, 280]]
  train_data:
    input_path: data/train.record
    global_batch_size: 16
    shuffle_buffer_size: 500
    decoder:
      simple_decoder: {regenerate_source_id: true}
  validation_data:
    input_path: data/val.record
    global_batch_size: 8
    decoder:
      simple_decoder: {regenerate_source_id: true}
trainer:
  train_steps: 20000
  steps_per_loop: 100
  summary_interval: 100
  checkpoint_interval: 2000
  validation_interval: 2000
  validation_steps: -1
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise: {boundaries: [16000, 18000], values: [0.00261, 0.000261, 0.0000261]}
