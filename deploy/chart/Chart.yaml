apiVersion: v2
name: wakegate
description: A scale-to-zero HTTP proxy for Kubernetes, compatible with the KEDA HTTP add-on
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [keda, autoscaling, proxy, scale-to-zero]
