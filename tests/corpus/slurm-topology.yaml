- topology: fabric
  tree:
    switches:
      - switch: top
        children: s[0-1]
      - {switch: s0, nodes: "n[1-2]"}
      - switch: s1
        nodes: n3
- topology: racks
  block:
    block_sizes: [2]
    blocks:
      - block: b0
        nodes: n[1-2]
- topology: none
  flat: true
