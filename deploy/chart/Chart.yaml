apiVersion: v2
name: cofferdam
description: Backup and restore for Kubernetes applications, objects and volume data together
type: application
version: 0.1.0
keywords: [backup, restore, disaster-recovery]
annotations:
  licenses: Apache-2.0
