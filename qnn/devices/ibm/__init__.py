"""IBM backends as a PennyLane device. Only this folder imports Qiskit."""
