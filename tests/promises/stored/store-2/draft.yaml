{
  "name": "draft",
  "engine": "llama.cpp",
  "env": {
    "FAULT": "",
    "PIDS": "/srv/lanes/pids",
    "EVENTS": "/srv/lanes/events"
  },
  "model": "model.gguf",
  "build": {
    "executable": "./engine"
  },
  "gate": {
    "depth": 256,
    "slowdown": 9
  },
  "knobs": {
    "threads": 1,
    "max_context": 4096
  }
}
