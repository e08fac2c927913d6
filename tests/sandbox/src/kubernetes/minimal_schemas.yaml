# CAPA's fields of the kinds that ekspool also serves; the API server prunes all others.
# A schema is an object, a [list], `string`, `boolean`, `int32`, `int64`, `map` (of strings) or `one|of|these`.
# ` = value` gives a default, and `name*` is required.
AWSManagedMachinePool:
  spec:
    additionalTags: map
    amiType: >-
      AL2_x86_64|AL2_x86_64_GPU|AL2_ARM_64|CUSTOM|
      BOTTLEROCKET_ARM_64|BOTTLEROCKET_x86_64|BOTTLEROCKET_ARM_64_FIPS|BOTTLEROCKET_x86_64_FIPS|
      BOTTLEROCKET_ARM_64_NVIDIA|BOTTLEROCKET_x86_64_NVIDIA|
      WINDOWS_CORE_2019_x86_64|WINDOWS_FULL_2019_x86_64|WINDOWS_CORE_2022_x86_64|WINDOWS_FULL_2022_x86_64|
      AL2023_x86_64_STANDARD|AL2023_ARM_64_STANDARD|AL2023_x86_64_NEURON|AL2023_x86_64_NVIDIA|AL2023_ARM_64_NVIDIA
      = AL2_x86_64
    amiVersion: string
    availabilityZones: [string]
    availabilityZoneSubnetType: public|private|all
    awsLaunchTemplate:
      additionalSecurityGroups: [{id: string, filters: [{name*: string, values*: [string]}]}]
      ami: {id: string, eksLookupType: AmazonLinux|AmazonLinuxGPU|AmazonLinux2023|AmazonLinux2023GPU}
      capacityReservationId: string
      capacityReservationPreference: "|None|CapacityReservationsOnly|Open"
      enclaveOptions: {enabled: boolean}
      iamInstanceProfile: string
      imageLookupBaseOS: string
      imageLookupFormat: string
      imageLookupOrg: string
      instanceMetadataOptions:
        httpEndpoint: enabled|disabled = enabled
        httpProtocolIpv6: enabled|disabled = disabled
        httpPutResponseHopLimit: int64 = 1
        httpTokens: optional|required = optional
        instanceMetadataTags: enabled|disabled = disabled
      instanceType: string
      marketType: OnDemand|Spot|CapacityBlock
      name: string
      rootVolume: &volume
        size*: int64
        deviceName: string
        encrypted: boolean
        encryptionKey: string
        iops: int64
        throughput: int64
        type: string
      nonRootVolumes: [*volume]
      privateDnsName:
        enableResourceNameDnsAAAARecord: boolean
        enableResourceNameDnsARecord: boolean
        hostnameType: ip-name|resource-name
      spotMarketOptions: {maxPrice: string}
      sshKeyName: string
      versionNumber: int64
    capacityType: onDemand|spot = onDemand
    diskSize: int32
    eksNodegroupName: string
    instanceType: string
    labels: map
    lifecycleHooks:
      - name*: string
        lifecycleTransition*: autoscaling:EC2_INSTANCE_LAUNCHING|autoscaling:EC2_INSTANCE_TERMINATING
        defaultResult: CONTINUE|ABANDON
        heartbeatTimeout: string
        notificationMetadata: string
        notificationTargetARN: string
        roleARN: string
    nodeRepairConfig: {enabled: boolean = false}
    providerIDList: [string]
    remoteAccess: {public: boolean, sourceSecurityGroups: [string], sshKeyName: string}
    roleAdditionalPolicies: [string]
    roleName: string
    rolePath: string
    rolePermissionsBoundary: string
    scaling: {minSize: int32, maxSize: int32}
    subnetIDs: [string]
    taints: [{key*: string, value*: string, effect*: no-schedule|no-execute|prefer-no-schedule}]
    updateConfig: {maxUnavailable: int32, maxUnavailablePercentage: int32}
  status:
    ready*: boolean = false
    conditions: &conditions
      - {type*: string, status*: string, lastTransitionTime*: string, message: string, reason: string, severity: string}
    failureMessage: string
    failureReason: string
    launchTemplateID: string
    launchTemplateVersion: string
    replicas: int32

EKSConfig:
  spec: &config
    apiRetryAttempts: int64
    boostrapCommandOverride: string
    containerRuntime: string
    diskSetup:
      filesystems:
        - {device*: string, filesystem*: string, label*: string, extraOpts: [string], overwrite: boolean, partition: string}
      partitions: [{device*: string, layout*: boolean, overwrite: boolean, tableType: string}]
    dnsClusterIP: string
    dockerConfigJson: string
    files:
      - path*: string
        append: boolean
        content: string
        contentFrom: &from-secret {secret*: {name*: string, key*: string}}
        encoding: base64|gzip|gzip+base64
        owner: string
        permissions: string
    kubeletExtraArgs: map
    mounts: [[string]]
    ntp: {enabled: boolean, servers: [string]}
    pauseContainer: {accountNumber*: string, version*: string}
    postBootstrapCommands: [string]
    preBootstrapCommands: [string]
    serviceIPV6Cidr: string
    useMaxPods: boolean
    users:
      - name*: string
        gecos: string
        groups: string
        homeDir: string
        inactive: boolean
        lockPassword: boolean
        passwd: string
        passwdFrom: *from-secret
        primaryGroup: string
        shell: string
        sshAuthorizedKeys: [string]
        sudo: string
  status:
    conditions: *conditions
    dataSecretName: string
    failureMessage: string
    failureReason: string
    observedGeneration: int64
    ready: boolean

EKSConfigTemplate:
  spec: {template*: {spec: *config}}
