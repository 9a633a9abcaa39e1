first: {require: routed}
secondGate: {require: routed}
