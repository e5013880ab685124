"""A classifier's five most likely classes for each image, without the whole softmax."""

import numpy as np

import idealmax

rng = np.random.default_rng(0)
logits = rng.normal(size=(3, 1000)).astype(np.float32) * 3  # a network's last layer goes here

probabilities, classes = idealmax.top_k(logits, 5)
for image in range(len(logits)):
    best = zip(classes[image], probabilities[image], strict=True)
    print(f"image {image}:", ", ".join(f"class {c} ({p:.1%})" for c, p in best))
