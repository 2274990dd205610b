flavour: [cpu]
