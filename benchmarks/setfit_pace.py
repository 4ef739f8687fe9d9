"""Prints the CPU-seconds that SetFit takes to answer a row. `student.py` starts it, and sends the rows.

Only its head is fitted, since fine-tuning does not change how long the encoder takes.
"""

import json
import sys
import time

from rival import ENCODER

if __name__ == "__main__":
    from setfit import SetFitModel

    job, model = json.load(sys.stdin), SetFitModel.from_pretrained(ENCODER)
    texts, labels = zip(*job["train"], strict=True)
    model.model_head.fit(model.encode(list(texts)), labels)
    began = time.process_time()
    model.predict(job["texts"])
    print((time.process_time() - began) / len(job["texts"]))
