"""Schemas"""
