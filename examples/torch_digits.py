"""A small convolutional network with a layer of RUS neurons, on handwritten digits."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from qnn.torch import RUSLayer

torch.manual_seed(0)
digits = load_digits()
parts = train_test_split(digits.images[:, None] / 16, digits.target, random_state=0)
x_train, x_test = (torch.tensor(part, dtype=torch.float32) for part in parts[:2])
y_train, y_test = (torch.tensor(part) for part in parts[2:])

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    RUSLayer(256, 64),
    nn.Linear(64, 10),
)
# An angle moves the activation eight times as fast as a logit moves a sigmoid.
groups = [{"params": part.parameters()} for part in (model[0], model[5])]
optimiser = torch.optim.Adam([*groups, {"params": model[4].parameters(), "lr": 0.001}], lr=0.01)
for _ in range(25):
    for batch in torch.randperm(len(x_train)).split(64):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x_train[batch]), y_train[batch]).backward()
        optimiser.step()

accuracy = (model(x_test).argmax(1) == y_test).float().mean().item()
print(f"held-out accuracy: {accuracy:.1%}")
