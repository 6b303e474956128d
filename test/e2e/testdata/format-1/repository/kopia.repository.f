{
  "tool": "https://github.com/kopia/kopia",
  "buildVersion": "",
  "buildInfo": "",
  "uniqueID": "UQSyuQlu1m5hZIHBjvTQr/fu669e/MQkVDBhvsxBPlQ=",
  "keyAlgo": "scrypt-65536-8-1",
  "encryption": "AES256_GCM",
  "encryptedBlockFormat": "NFxy8YcH4Lzh3SngFUObKUzZ2M5mgEkUKWZRsajyl3HWQrY8V62H7vJEij9u6hxGhAVv61wrkPqIMVo0G492BkJLM06Zp+0MCVs7LvCvexTZ9aFsdPdO9XiHbvAe/GkL6Io9Z4Ag52QAmZ6izSyyQHVjS9CtdzrPap0fumhvuuhL3f32oGw/1mtLcgQllKKAuToYu6NqEVs8qastr4ZzLXpFY83APjOGCp9BW88nfqgNHkc3F9QWrCLY958vm5MLEKNzkBpHwwZXoDOJnVxxrBvMou9SRsaJlGu1+ftd/XapKwnEmIxQVDLzHiFqqCxxwC3/AXK8zadv57f1fAyMx9BMNcWsvKNZ1/7bnVaRNK7b1a0obyXi+lwWfVgMvIpbQBHgp2/ayLJooWC/DfXYkQYO1Frpg7UJxC2BzGaJd7d0Eptt/pNKwQaZsedueasduzoLPzCCWmpGO/Kx1eJ6CnHhV15t+mHAs+isBAXdDFtK8iIM1AaLVfO+yzkXxgMkDjRz/01+HFYIG806zAtEnl33ASB9s8HHLRmjH7S/mBi9bFQ6WLSchFlDRBFzscNj6WTg3YpSiUNbrqRhWllLVhOfjRq6HV2zhz4KJrR/XmcgeRPUvIFB9zeLrhwlJx94x2xCXGYLgAtS1Jx1I38ibwmyECcjSYOv0RSD/BYSAlSTjwMA3K1Dyi46c2AnvgMzrAqszCNgzupejfwgMwJostUTs3WgabBFkyW150xhMS7bZ6cgR0aY4l71ueZsvyBVQmpci//rYRxkiZU9aoNMZr2zNIDMQcPbgT9VPy4="
}
