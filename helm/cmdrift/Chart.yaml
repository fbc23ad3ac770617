apiVersion: v2
name: cmdrift
description: Workers that detect concept drift on one Kafka topic, and repair the model.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [kafka, concept-drift, machine-learning]
