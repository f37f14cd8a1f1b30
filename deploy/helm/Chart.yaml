apiVersion: v2
name: mooncake-go
description: A KV-cache store for LLM serving, with masters, a holder on each chosen node, and an example engine
version: 0.2.0
appVersion: 0.2.0
