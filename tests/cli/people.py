import io

import numpy as np
import pandas as pd


def naming_classes(frame):
    """The same experts, naming three classes. Some outcomes are a fourth class, which no expert names."""
    random, names = np.random.RandomState(0), np.array(["Ant", "Bee", "Cat", "Yak"])
    truth = random.randint(3, size=80)
    said = {
        name: (truth + (frame[name] != frame["outcome"]) * random.randint(1, 3, 80)) % 3 for name in frame.columns[2:6]
    }
    truth[::7] = 3
    return frame.assign(text="words", **{name: names[labels] for name, labels in said.items()}, outcome=names[truth])


class Person(io.StringIO):
    """Answers truly for the id on the screen, and presses Ctrl-C after `patience` answers."""

    def __init__(self, frame, capsys, patience=80):
        super().__init__()
        self.truth, self.capsys, self.patience = dict(frame[["id", "outcome"]].to_numpy()), capsys, patience
        self.asked, self.saved, self.screen = [], [], ""

    def readline(self):
        self.screen += self.capsys.readouterr().err
        self.asked.append(self.screen.rpartition("  id: ")[2].splitlines()[0])
        self.saved.append(len(pd.read_csv("labels.csv")))
        if len(self.asked) > self.patience:
            raise KeyboardInterrupt
        truth = self.truth[self.asked[-1]]
        return "no\n" if truth == 0 else f"{truth}\n"
