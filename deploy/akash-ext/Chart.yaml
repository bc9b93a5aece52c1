apiVersion: v2
name: akash-ext
description: Runs beside an unmodified Akash provider and fixes its faults from outside
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.26.0-0"
