import torch
from torch import nn
from torch.nn.functional import kl_div
from torch.testing import assert_close

from lmgnn.config import SCRConfig
from lmgnn.data.targets import Classification
from lmgnn.methods.consistency import Consistency


def consistency():
    return Consistency(nn.Linear(2, 2), Classification(2, False), SCRConfig(weight=0.02))


def test_the_teacher_is_a_moving_average():
    scr = consistency()
    before = scr.teacher.weight.clone()
    scr.student.weight.data += 1
    scr.follow()
    assert_close(scr.teacher.weight, before + 0.01)


def test_the_threshold_falls_from_085_to_075():
    logits = torch.tensor([[0.86, 0.14], [0.19, 0.81], [0.76, 0.24], [0.74, 0.26]]).log()
    assert [consistency().confident(logits, step).sum() for step in (1000, 2500, 4000, 9000)] == [1, 2, 3, 3]


def test_the_term_is_the_divergence_from_the_sharpened_teacher():
    student, teacher = torch.randn(2, 5, 2)
    expected = kl_div(student.log_softmax(1), (2 * teacher).softmax(1), reduction="none").sum(1)
    assert_close(consistency().divergences(student, teacher), 0.02 * expected)
