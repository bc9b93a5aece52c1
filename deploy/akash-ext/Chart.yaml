apiVersion: v2
name: akash-ext
description: Runs beside an unmodified Akash provider and mends its faults from outside
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.26.0-0"
